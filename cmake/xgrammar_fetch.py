"""Usage: xgrammar_fetch.py NAME FILE DESTINATION

Downloads one file of a package from wherever pip is set up to look. `pip download` would run the package's
build back end, so this borrows pip's finder and its session, which know the user's indexes, certificates,
proxies and passwords. The caller checks the hash.
"""

import shutil
import sys
from importlib import import_module
from pathlib import Path


def fetch(name: str, file: str, destination: Path) -> None:
    command = import_module("pip._internal.commands").create_command("download")
    with command.main_context():
        options, _ = command.parse_args(["--no-binary", name])
        session = command.get_default_session(options)
        finder = command._build_package_finder(options, session, ignore_requires_python=True)
        links = [candidate.link for candidate in finder.find_all_candidates(name)]
        link = next((link for link in links if link.filename == file), None)
        if link is None:
            sys.exit(f"pip finds no {file}. {finder.search_scope.get_formatted_locations()}")
        if link.is_file:
            shutil.copyfile(link.file_path, destination)
            return
        # Some servers label a .tar.gz as gzip-encoded, and decoding it would change the hash.
        response = session.get(
            link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True
        )
        response.raise_for_status()
        destination.write_bytes(response.raw.read(decode_content=False))


if __name__ == "__main__":
    fetch(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
