import pytest

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.options import read_toml
from colonformer_trt.core.variants import Architecture, WeightsInfo
from colonformer_trt.training.recipe import Augmentation, Recipe
from colonformer_trt.training.run import train
from tests.support import ROOT

BASE = WeightsInfo(Architecture(), "", "")
RECIPES = sorted((ROOT / "train").glob("*.toml"))


def test_the_default_is_the_papers():
    recipe = read_toml(ROOT / "train" / "paper.toml", Recipe)
    assert recipe == Recipe()
    assert (recipe.epochs, recipe.batch, recipe.clip_value, recipe.augmentation) == (
        20,
        8,
        0.5,
        None,
    )
    assert [size.width for size in recipe.sizes(BASE, 0)] == [256, 352, 448]
    rates = [recipe.learning_rate_at(batch, 20 * 181) for batch in range(20 * 181)]
    assert rates[:181] == pytest.approx([1e-4 * (i + 1) / 181 for i in range(181)])
    assert rates[181 + 1719] == pytest.approx((1e-4 + 1e-7) / 2)
    assert rates[-1] == pytest.approx(1e-7)


@pytest.mark.parametrize("epochs", [1, 10, 777])
def test_early_sizes_stretch_with_the_run_and_never_reach_its_end(epochs):
    recipe = Recipe().changed(epochs=epochs, early=[{"until": 0.35, "scale": 0.55}], scales=[1])
    sides = [recipe.sizes(BASE, epoch)[0].width for epoch in range(epochs)]
    assert sides == sorted(sides) and sides[-1] == 352
    assert sides.count(192) == int(recipe.early[0].until * epochs)


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_loads(path):
    assert Recipe.load(path).changed(epochs=2).epochs == 2
    assert Recipe.load(path.stem) == Recipe.load(path)


def test_a_name_finds_an_installed_recipe_unless_it_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "finetune").mkdir()
    assert Recipe.load("Finetune").start == "checkpoint"
    (tmp_path / "paper").write_text("epochs = 3")
    assert Recipe.load("paper").epochs == 3
    with pytest.raises(InputError, match=r"no recipe papers.*finetune, modern, .*paper"):
        Recipe.load("papers")
    with pytest.raises(InputError, match=r"Cannot read modern\.toml"):
        Recipe.load("modern.toml")


def test_d_trains_at_multiples_of_its_patch():
    info = WeightsInfo(Architecture("D"), "", "", Architecture("D").default_size)
    assert [Recipe.load("video").sizes(info, epoch)[0].width for epoch in (0, 19)] == [224, 308]


def test_the_demonstration_model_fits_its_limit(polyp_folder, tmp_path):
    recipe = read_toml(ROOT / "train" / "demo.toml", Recipe).changed(epochs=1, batch=8, size=32)
    run = train(polyp_folder, recipe, tmp_path)
    assert run.checkpoint.stat().st_size <= 12_000_000
    assert run.settings.weights.licence == recipe.licence


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs = 3", "Unknown key epocs. Did you mean epochs"),
        ("[augmentation]\nFlip = true", "Unknown key augmentation.Flip. Did you mean flip"),
        ("early = [{until = 0.5, size = 1}]", "Unknown key early.size. Choose from until, scale"),
        ("[model]\nvariant = 'M'", "model.variant 'M'. Choose from XXS, XS, S, L, XL, XXL"),
        ("batch = 1", "batch"),
        ("size = 'big'", "not a size"),
        ("[model]\nvariant = 'D'\nencoder = 'pvt'", "Variant D cannot have the encoder pvt"),
        ("[model]\nencoder = 'dinov2'", "Variant L cannot have the encoder dinov2"),
        ("teacher_share = 0.5", "teacher_share"),
        ("learning_rate = nan", "learning_rate"),
        ("validation = 10", "validation"),
        ("scales = []", "scales"),
        ("start = 'scratch'\nweights = 'a.pth'", "takes no weights"),
        ("early = [{until = 0.6, scale = 0.5}, {until = 0.3, scale = 0.7}]", "order"),
        ("[augmentation]\nbrightness = 0.2", "brightness"),
    ],
)
def test_a_bad_recipe_names_the_key(tmp_path, text, message):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "recipe.toml", Recipe)


def test_choices_are_read_in_any_letter_case(tmp_path):
    (tmp_path / "recipe.toml").write_text("start = 'Scratch'\n[model]\nvariant = 'xs'")
    recipe = read_toml(tmp_path / "recipe.toml", Recipe)
    assert (recipe.start, recipe.model.variant) == ("scratch", "XS")


def test_the_docs_list_every_key():
    page = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    keys = (*Recipe.__struct_fields__, *Augmentation.__struct_fields__)
    assert [key for key in keys if f"`{key}`" not in page] == []
