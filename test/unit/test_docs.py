import re

import pytest
from support.paths import ROOT

from dense_perception.network.widths import NetworkWidths
from dense_perception.settings import NodeSettings
from dense_perception.training.recipe import Recipe, TrainingStage


@pytest.mark.parametrize(
    ("page", "model"),
    [("topics.md", NodeSettings), *(("training.md", model) for model in (Recipe, TrainingStage, NetworkWidths))],
)
def test_the_reference_tables_contain_every_description(page, model):
    lines = (ROOT / "docs" / page).read_text("utf-8").splitlines()
    for name, field in model.model_fields.items():
        assert any(line.startswith(f"| `{name}` |") and field.description in line for line in lines), name


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_resolves(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
