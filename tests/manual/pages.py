"""The manual's pages, and the code in them."""

import re

from tests.support import ROOT

README = ROOT / "README.md"
OTHERS = "colonformer_trt/weights/README.md", "benchmarks/README.md", "CONTRIBUTING.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *(ROOT / name for name in OTHERS)]


def fenced(page):
    """Each block's language and text, in order."""
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [code for language, code in fenced(page) if language in languages]


def page_name(page):
    return str(page.relative_to(ROOT))
