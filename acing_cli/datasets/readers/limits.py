"""Size limits for a file of examples."""

MAX_FILE_BYTES = 1_000_000_000
MAX_EXPANDED_BYTES = 2_000_000_000  # xlsx and Parquet, once decompressed
MAX_ROWS = 5_000_000
MAX_ROW_CHARACTERS = 1_000_000
MAX_SHEET_CELLS = 50_000_000  # rows times columns: a sheet is loaded as a dense grid
HEADER_SEARCH_ROWS = 100
