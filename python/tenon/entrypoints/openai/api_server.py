"""`python -m tenon.entrypoints.openai.api_server` is `tenon serve`."""

from tenon.__main__ import main

if __name__ == "__main__":
    main("serve")
