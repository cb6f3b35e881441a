"""The manual's lists agree with the code."""

import re
from urllib.parse import urlparse

import pytest

from tests.docs.pages import PAGES, ROOT, tokens
from tests.jobs import TRAINING


def anchors(page):
    found = tokens(page)
    titles = (found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = (urlparse(found) for child in inline if (found := child.attrGet("href") or child.attrGet("src")))
    for link in (link for link in links if not link.scheme):
        target = page.parent / link.path if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[3:] if f"(docs/{page.name})" not in readme] == []


def test_the_messages_are_those_of_the_code():
    files = [*(ROOT / "envprof").rglob("*.py"), ROOT / "sitecustomize_example" / "sitecustomize.py"]
    sources = [file.read_text() for file in files]
    source = "".join(sources)
    in_code = {*re.findall(r'Message\(\s*"([a-z-]+)"', source), *re.findall(r"\[(envprof-[a-z-]+)\]", source)}
    for table in (text for text in sources if re.search(r"Message\(\s*message_id", text)):
        in_code |= set(re.findall(r'\(\s*"([a-z]+-[a-z-]+)", ', table))
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "messages.md").read_text(), re.MULTILINE)
    documented = re.findall(r"`([a-z-]+)`", " ".join(first_cells))
    assert sorted(documented) == sorted(in_code)


def test_every_patch_is_listed(jobs):
    script = """
        import os
        from envprof.capture.compat.patches import Patches

        set_attribute, patched = Patches.set, set()
        Patches.set = lambda *given: patched.add(given[2]) or set_attribute(*given)
        os.environ["PROF_OPTIONS"] = sys.argv[1]
        sys.modules["envprof.bootstrap"].arm()
        Descent(model.parameters())
        train(6)
        print(*patched)
    """
    keys = (
        "start save_on_sigterm with_stack with_modules data_process parallel_strategy profile_communication"
    )
    options = " ".join(f"{key}=1" for key in keys.split()) + " profile_framework=all"
    first = "import sys, envprof.bootstrap\n"
    patched = jobs.run(first, TRAINING, script, options=False, args=[options]).stdout.splitlines()[-1].split()
    section = (ROOT / "docs" / "how-it-works.md").read_text().partition("## Every patch")[2]
    assert {"__call__", "record", "getsignal"} <= set(patched)
    assert [name for name in patched if not re.search(rf"[`.]{name}`", section)] == []
