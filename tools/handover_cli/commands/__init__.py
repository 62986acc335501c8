"""One module per command. Each imports its SDKs only when it runs, to keep `--help` quick."""
