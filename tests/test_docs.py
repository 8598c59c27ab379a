"""The manual's links and its index. tests/wheel runs its commands."""

import re


def links_of(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    return [link for link in re.findall(r"\]\((\S+?)\)", text) if "://" not in link]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere(root):
    broken = []
    for page in [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/**/*.md")]:
        for link in links_of(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(root)}: {link}")
    assert broken == []


def test_the_index_has_every_page(root):
    pages = {page.name for page in root.glob("docs/*.md")} - {"README.md"}
    assert pages - set(links_of(root / "docs/README.md")) == set()
