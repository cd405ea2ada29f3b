"""Short labels for stored settings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from acing_cli.core.hashing import compute_digest
from acing_cli.core.text import clip_text, count_bytes, to_snake_case

REPAIRED_MARK = "†"
MAX_VALUE_BYTES = 60
DIGEST_LENGTH = 6

type FlatSettings = dict[str, Any]  # by dotted key


class MethodNames:
    """Names an optimiser by its nearest preset and the settings that differ from that preset."""

    def __init__(self, presets: Mapping[str, dict[str, Any]]) -> None:
        """`presets` maps each preset's name to its optimiser's identity."""
        self._presets = {name: flatten_settings(identity) for name, identity in presets.items()}

    def get_name(self, identity: dict[str, Any], all_identities: Collection[dict[str, Any]]) -> str:
        """Return a name that distinguishes `identity` from the others in `all_identities`."""
        if found_with := identity.get("found_with"):
            name = self.get_name(found_with["optimizer"], all_identities)
            details = {key: identity[key] for key in identity.keys() & {"repetition"}}
            return f"{name}, found on {found_with['black_box']['model']}{_format_details(details)}"
        settings = flatten_settings(identity)
        changes_by_preset = {
            name: _find_changes(settings, preset)
            for name, preset in self._presets.items()
            if preset["kind"] == settings["kind"] and "source" not in settings
        }
        if not changes_by_preset:
            return self._get_user_optimizer_name(settings, all_identities)
        name = min(changes_by_preset, key=lambda name: (len(changes_by_preset[name]), len(name)))
        changes = changes_by_preset[name]
        if "revision" in changes:  # of an earlier release, whose options were different
            preset = self._presets[name]
            changes = {key: changes[key] for key in changes if key in settings and key in preset}
            changes["revision"] = settings.get("revision", 0)
        mark = REPAIRED_MARK if f"{name}_paper" in self._presets else ""
        return f"{name}{mark}{_format_details(changes)}"

    def _get_user_optimizer_name(
        self, settings: FlatSettings, all_identities: Collection[dict[str, Any]]
    ) -> str:
        """Use the class name, and the settings or source that differ among its runs."""
        name = to_snake_case(settings["kind"])
        details = {"source": None} if name in self._presets else {}
        for identity in all_identities:
            other = identity.get("found_with", {}).get("optimizer", identity)
            if other["kind"] == settings["kind"]:
                details |= _find_changes(settings, flatten_settings(other))
        if "source" in details:
            details["source"] = settings.get("source", "")[:DIGEST_LENGTH]
        return name + _format_details(details)


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    """Return nested `settings` as one mapping with dotted keys."""
    flat_settings: FlatSettings = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat_settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flat_settings[prefix + key] = value
    return flat_settings


def disambiguate_names(names: Sequence[str], settings: Sequence[FlatSettings]) -> list[str]:
    """Return unique labels: a repeated name gains the settings that differ, or else a number."""
    settings_by_name = defaultdict(list)
    for name, own_settings in zip(names, settings, strict=True):
        settings_by_name[name].append(own_settings)
    labels = []
    counts = Counter[str]()
    for name, own_settings in zip(names, settings, strict=True):
        details = {
            key: value
            for key, value in own_settings.items()
            if any(other.get(key) != value for other in settings_by_name[name])
        }
        label = name + _format_details(details)
        counts[label] += 1
        labels.append(label if counts[label] == 1 else f"{label} #{counts[label]}")
    return labels


def _find_changes(settings: FlatSettings, reference: FlatSettings) -> FlatSettings:
    keys = settings | reference
    return {key: settings.get(key) for key in keys if settings.get(key) != reference.get(key)}


def _format_details(details: FlatSettings) -> str:
    pairs = (f"{key}={_shorten_value(str(value))}" for key, value in details.items())
    return f" ({', '.join(pairs)})" if details else ""


def _shorten_value(text: str) -> str:
    if count_bytes(text) <= MAX_VALUE_BYTES:
        return text
    prefix = clip_text(text, MAX_VALUE_BYTES - DIGEST_LENGTH - 2)
    return f"{prefix} {compute_digest(text)[:DIGEST_LENGTH]}"
