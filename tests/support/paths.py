"""Where the programs under test are. TENON_BUILD_DIR points the suite at a sanitizer build."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENON_BUILD_DIR", ROOT / "build")).resolve()
TENON = BUILD / "tenon"


def probe(name):
    return BUILD / "tests" / name
