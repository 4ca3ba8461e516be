"""Sphinx's settings for `make docs`. The source folder is the repository, so that links work as they do there."""

import re
from importlib import metadata

from pygments.lexers import TextLexer, YamlLexer

from ocupipe.config import OutputEntry

OutputEntry.model_rebuild()  # pydantic cannot build a model with extra keys once autodoc has changed its annotations

project = "ocupipe"
release = metadata.version("ocupipe")
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md"]
exclude_patterns = [".*", "site", "tests"]  # so that these large folders are not searched
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
smartquotes = False  # they would turn the two hyphens of an option into a dash
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "exclude-members": "model_config, model_post_init"}
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
html_theme = "furo"
html_show_copyright = False
html_copy_source = False


def add_sidebar(app, name, source):
    """Make the site's table of contents from the sections and links of the index, which is plain Markdown."""
    if name == root_doc:
        for section in source[0].split("\n## ")[1:]:
            pages = "\n".join(re.findall(r"^\| \[.*?\]\((\S+)\.md\)", section, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n\n{pages}\n```\n"


def setup(app):
    app.connect("source-read", add_sidebar)
    app.add_lexer("csv", TextLexer)
    app.add_lexer("yml", YamlLexer)
