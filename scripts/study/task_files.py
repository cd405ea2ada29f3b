"""Rebuild the study's seven classification tasks from their public sources.

The repository holds none of their text. `task_files.json` lists a digest of each row in order, a
digest of each prompt, and the SHA-256 of each file that is written.

- `trec` (Li and Roth), `sst-5` (Socher et al.), `subj` (Pang and Lee) and `agnews` (Gulli; Zhang,
  Zhao and LeCun) are sampled, with their prompts, from the copies in beeevita/EvoPrompt (MIT).
  Their upstream terms are unverified, so use them for measurement only.
- `clinc_home` and `clinc_banking` are sampled from CLINC150 (Larson et al.; CC BY 3.0).
- `banking77` is sampled from Banking77 (Casanueva et al., PolyAI; CC BY 4.0).

The prompts of the last three are model-written.
"""

import base64
import csv
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from acing_cli.core.errors import AcingError, MissingFilesError
from acing_cli.core.files import write_atomically
from acing_cli.datasets.download import MAX_DOWNLOAD_BYTES, TIMEOUT_SECONDS, UPSTREAM_URL

MANIFEST_PATH = Path(__file__).with_suffix(".json")
DIGEST_LENGTH = 8  # base64 characters, so 48 bits
EVOPROMPT_PATH = "beeevita/EvoPrompt/94caff336555df99acc5c338c7930c40cc550ad9/data/cls"
CLINC_PATH = "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data"
BANKING77_PATH = (
    "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"
)

type Record = tuple[str, ...]  # a row's text and label, or a prompt alone
type Parser = Callable[[str], Iterable[Record]]


@dataclass(frozen=True)
class Source:
    """The files in which a task's rows and prompt are searched for, in order."""

    row_paths: Sequence[str]
    parse_rows: Parser
    prompt_paths: Sequence[str] = ()
    prompt_template: str = ""  # replaces `prompt_paths`; {labels} is the sorted list of labels


def parse_evoprompt_rows(text: str, labels: Sequence[str]) -> Iterable[Record]:
    """Parse lines of a text, a tab and an index into `labels`. Whitespace is part of the text."""
    for line in filter(str.strip, text.split("\n")):
        row_text, label_index = line.rsplit("\t", 1)
        yield row_text, labels[int(label_index)]


def parse_clinc_rows(text: str) -> Iterable[Record]:
    """Parse a JSON object that maps each split to pairs of text and label."""
    return (tuple(row) for split in json.loads(text).values() for row in split)


def parse_banking77_rows(text: str) -> Iterable[Record]:
    """Parse CSV with the columns `text` and `category`."""
    return ((row["text"], row["category"]) for row in csv.DictReader(io.StringIO(text, newline="")))


def parse_prompts(text: str) -> Iterable[Record]:
    """Parse one prompt per line."""
    return ((line.strip(),) for line in text.split("\n"))


def build_evoprompt_source(name: str, labels: str) -> Source:
    """Return the source of the task `name`. `labels` is space-separated, in index order."""
    directory = f"{EVOPROMPT_PATH}/{name}"
    return Source(
        row_paths=[
            f"{directory}/seed{seed}/{stem}.txt"
            for stem in ("dev_500", "test", "dev")
            for seed in (5, 10, 15)
        ],
        parse_rows=partial(parse_evoprompt_rows, labels=labels.split()),
        prompt_paths=[f"{directory}/prompts.txt", f"{directory}/prompts_pre.txt"],
    )


CLINC_SOURCE = Source(
    [f"{CLINC_PATH}/data_full.json"],
    parse_clinc_rows,
    prompt_template="Classify the user's request. Reply with one of: {labels}.",
)
SOURCES = {
    "trec": build_evoprompt_source("trec", "Description Entity Expression Human Location Number"),
    "sst-5": build_evoprompt_source("sst-5", "terrible bad okay good great"),
    "subj": build_evoprompt_source("subj", "subjective objective"),
    "agnews": build_evoprompt_source("agnews", "World Sports Business Tech"),
    "clinc_home": CLINC_SOURCE,
    "clinc_banking": CLINC_SOURCE,
    "banking77": Source(
        [f"{BANKING77_PATH}/train.csv", f"{BANKING77_PATH}/test.csv"],
        parse_banking77_rows,
        prompt_template="Classify the customer's message. Reply with one of: {labels}.",
    ),
}


def fetch_task(name: str, directory: Path, base_url: str = UPSTREAM_URL) -> Path:
    """Return `directory / name`, which then holds train.csv, test.csv and prompt.txt.

    Nothing is downloaded if all three have the expected SHA-256, and nothing is written unless
    they will. `base_url` serves files as OWNER/REPOSITORY/COMMIT/PATH.
    """
    if name not in SOURCES:
        raise AcingError(f"Unknown task {name!r}. The tasks are {', '.join(SOURCES)}.")
    manifest = json.loads(MANIFEST_PATH.read_text(encoding="utf-8"))[name]
    task_directory = directory / name
    if all(
        (path := task_directory / file_name).is_file()
        and compute_sha256(path.read_bytes()) == entry["sha256"]
        for file_name, entry in manifest.items()
    ):
        return task_directory
    digests = {file_name: split_digests(entry["digests"]) for file_name, entry in manifest.items()}
    contents = build_files(SOURCES[name], digests, base_url.rstrip("/"))
    for file_name, content in contents.items():
        if (actual := compute_sha256(content)) != (expected := manifest[file_name]["sha256"]):
            raise AcingError(f"Rebuilt {name}/{file_name} has SHA-256 {actual}, not {expected}.")
    for file_name, content in contents.items():
        write_atomically(task_directory / file_name, content)
    return task_directory


def build_files(source: Source, digests: dict[str, list[str]], base_url: str) -> dict[str, bytes]:
    """Return the content of a task's files by name, given the `digests` of each file's records."""
    row_digests = digests["train.csv"] + digests["test.csv"]
    rows = fetch_records(row_digests, source.row_paths, source.parse_rows, base_url)
    if source.prompt_paths:
        [(prompt,)] = fetch_records(
            digests["prompt.txt"], source.prompt_paths, parse_prompts, base_url
        )
    else:
        labels = sorted({label for _, label in rows})
        prompt = source.prompt_template.format(labels=", ".join(labels))
    train_size = len(digests["train.csv"])
    return {
        "train.csv": render_rows(rows[:train_size]),
        "test.csv": render_rows(rows[train_size:]),
        "prompt.txt": f"{prompt}\n".encode(),
    }


def fetch_records(
    digests: list[str], paths: Sequence[str], parse: Parser, base_url: str
) -> list[Record]:
    """Return the record with each of `digests`, reading `paths` only until all are found."""
    records: dict[str, Record] = {}
    searched_urls = []
    for path in paths:
        url = f"{base_url}/{path}"
        content = download_file(url)
        searched_urls.append(f"{url} (HTTP 404)" if content is None else url)
        try:
            if content is not None:
                records |= {compute_record_digest(item): item for item in parse(content.decode())}
        except (ValueError, LookupError, csv.Error) as error:
            raise AcingError(f"Cannot parse {url}: {error!r}.") from None
        if records.keys() >= set(digests):
            return [records[digest] for digest in digests]
    missing_count = sum(digest not in records for digest in digests)
    raise AcingError(
        f"{missing_count} of {len(digests)} records of {MANIFEST_PATH.name} are in none of:\n"
        + "\n".join(searched_urls)
    )


def download_file(url: str) -> bytes | None:
    """Return the content of `url`, or None for HTTP 404: not every task has every file."""
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return response.read(MAX_DOWNLOAD_BYTES)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            return None
        raise MissingFilesError(f"Cannot download {url}: {error}.") from None


def render_rows(rows: Iterable[Record]) -> bytes:
    """Return `rows` as CSV with the columns `text` and `label`."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("text", "label"), *rows])
    return buffer.getvalue().encode()


def compute_record_digest(record: Record) -> str:
    """Return the digest that identifies `record` in the manifest."""
    digest = hashlib.sha256("\t".join(record).encode()).digest()
    return base64.b64encode(digest).decode()[:DIGEST_LENGTH]


def split_digests(text: str) -> list[str]:
    """Split the manifest's concatenated digests."""
    return [text[start : start + DIGEST_LENGTH] for start in range(0, len(text), DIGEST_LENGTH)]


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()
