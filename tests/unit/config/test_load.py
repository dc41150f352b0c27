import re

import pytest
import yaml

from frozencal.config.checks import CONFIGS
from frozencal.config.loading import load_config, preset
from frozencal.config.schema import Analysis, Backbone, Config, Dataset, Probing, Prompting
from frozencal.errors import InputError

MINIMAL = "probing:\n  settings: [digits/resnet18]\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    (tmp_path / "f.npz").touch()

    def from_text(text):
        (tmp_path / "mine.yaml").write_text(text)
        return load_config(yaml.safe_load(text) or {}, ["mine.yaml"])

    return from_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("probng: {}", 'line 3: probng: unknown key (did you mean "probing"?)'),
        ("  Epochs: 3", 'line 3: probing.Epochs: unknown key (did you mean "epochs"?)'),
        ("  methods: [bcalerror]", 'unknown method "bcalerror" (did you mean "bcalerr"?)'),
        ("  variants: [1l]", 'unknown value "1l" (did you mean "1L"?)'),
        ("  epochs: 0", 'probing.epochs: "0" is not valid'),
        ("  epochs: yes", "it should be a number"),
        ("  seeds: []", "probing.seeds"),
        ("  batch_size: big", 'it should be "auto" or a whole number'),
        ("  learning_rates: [.nan]", "probing.learning_rates"),
        ("  grids: {v1: {gama: [2]}}", 'unknown parameter "gama" (did you mean "gamma"?)'),
        ("  grids: {v1: {tau: [0]}}", "probing.grids.v1.tau: values should be above 0"),
        ("  grids: {v5: {tau: [1]}}", 'unknown objective "v5"'),
        ("  settings: [digits/resnet50]", "line 3: probing.settings was already set on line 2"),
        ("name: ../up", "only letters, digits"),
        ("name: cache", "the workflow's own"),
        ("device: gpu", "Choose from: auto, cpu, cuda, mps"),
        ("datasets: {a: {folder: fotos}}", 'no such file or folder (did you mean "photos"?)'),
        ("datasets: {a: {folder: photos, features: f.npz}}", "exactly one of"),
        ("datasets: {a: photos}", 'should be a block of "key: value" lines'),
        ("datasets: {a: {folder: photos, group_pattern: '('}}", "not a regular expression"),
        ("backbones: {a: {library: tim, model: x}}", '(did you mean "timm"?)'),
        ("prompting: {settings: [digits/resnet18]}", "has no text tower"),
        ("prompting: {settings: [digit/clip_b16]}", '(did you mean "digits"?)'),
        ("prompting: {settings: [digits]}", "should be DATASET/BACKBONE"),
        ("prompting: {protocols: [fewshot]}", '(did you mean "few_shot"?)'),
        ("prompting: {classes: base, class_specific: true}", "new classes would have no context"),
        (
            "target_error: 0.02",
            "under analysis; on the command line, --config 'analysis={target_error: VALUE}'",
        ),
        (
            "  limit: 9",
            "under datasets.NAME; on the command line, --config 'datasets={NAME: {limit: VALUE}}'",
        ),
        ("  device: cpu", "It belongs at the top level"),
        ("analysis: {calibrators: [vektor]}", '(did you mean "vector"?)'),
        ("  methods: [focal_vector]", "focal_vector would not be made"),
        ("skip: [imagnet]", '(did you mean "imagenet"?)'),
    ],
)
def test_a_slip_is_told_by_file_line_and_key(load, text, message):
    with pytest.raises(InputError, match=r"^mine\.yaml, line \d+.*") as raised:
        load(MINIMAL + text)
    assert message in str(raised.value)


def test_all_problems_are_listed_at_once(load):
    with pytest.raises(InputError) as raised:
        load(MINIMAL + "  epoch: 3\n  patience: -1\nanalysis: {alfa: 0.1}")
    assert len(str(raised.value).splitlines()) == 3


def test_values_are_read_as_people_write_them(load):
    text = "  learning_rates: [1e-3, 1e-4, 0.001]\n  seeds: 7\n  methods: v1, ce_ts\n  grids:\n"
    probing = load(f"name: 2024\n{MINIMAL}{text}").probing
    assert probing.learning_rates == [1e-4, 1e-3]
    assert probing.seeds == [7]
    assert probing.methods == ["ce", "v1"]
    assert probing.grids["v1"]["tau"] == [1.5, 2, 3, 4, 5]


def test_an_entry_adjusts_a_built_in_one_unless_it_defines_its_own(load):
    config = load(MINIMAL + "datasets: {stl10: {limit: 50}, cifar10: {folder: photos}}")
    assert (config.datasets["stl10"].limit, config.datasets["stl10"].classes) == (50, 10)
    assert config.datasets["cifar10"].model_dump(exclude_none=True) == {"folder": "photos"}


def test_the_demo_loads_only_when_no_experiment_is_given(load):
    assert load_config({"device": "cpu"}).name == "demo"
    assert load(MINIMAL).prompting.settings == []
    with pytest.raises(InputError, match="nothing to run"):
        load("name: mine")


def test_images_alone_make_an_experiment(load, tmp_path):
    (tmp_path / "my photos").mkdir()
    config = load_config({"images": "my photos/", "unreadable": "skip", "resize": "pad"})
    assert config.probing.settings == ["my_photos/dinov2_s14", "my_photos/resnet50_a1"]
    assert config.datasets["my_photos"].unreadable == "skip"
    assert config.backbones["dinov2_s14"].resize == "pad"
    assert load_config({"images": "f.npz"}).probing.settings == ["f/precomputed"]


@pytest.mark.parametrize(
    ("beside", "races"),
    [
        ({}, True),
        ({"probing": {"seeds": [1]}}, True),
        ({"race": "false"}, False),
        ({"backbone": "resnet18,dinov2_s14"}, False),
        ({"backbone": "resnet18,dinov2_s14", "race": True}, True),
        ({"probing": {"settings": ["photos/resnet18", "photos/dinov2_s14"]}}, False),
    ],
)
def test_backbones_race_unless_the_user_has_named_them(load, beside, races):
    assert load_config({"images": "photos", **beside}).race == races


def test_a_shortcut_takes_backbones_or_predictions(load):
    chosen = load_config({"images": "photos", "backbone": "siglip_b16", "image_size": 96})
    assert chosen.probing.settings == ["photos/siglip_b16"]
    assert chosen.backbones["siglip_b16"].image_size == 96
    given = load_config({"predictions": "f.npz", "outputs": "logits"})
    assert (given.probing.settings, given.datasets["f"].outputs) == (["f/precomputed"], "logits")
    with pytest.raises(InputError, match='did you mean "siglip_b16"'):
        load_config({"images": "photos", "backbone": "siglip"})
    with pytest.raises(InputError, match="takes no backbone"):
        load_config({"images": "f.npz", "backbone": "resnet18"})


@pytest.mark.parametrize("null", [None, "null"])
def test_null_turns_the_assurance_off(null):
    assert load_config({"analysis": {"assurance": null}}).analysis.assurance is None


@pytest.mark.parametrize("text", ["", "# nothing yet\n"])
def test_an_empty_config_is_named(load, text):
    with pytest.raises(InputError, match=r"mine\.yaml is empty"):
        load(text)


def test_the_old_name_of_plugins_is_refused_with_the_new_one(load):
    with pytest.raises(InputError, match=r'line 1: objectives: unknown key.*"plugins"'):
        load(f"objectives: [losses.py]\n{MINIMAL}")


def test_a_users_objective_needs_its_grid_and_a_free_name(load, tmp_path):
    losses = tmp_path / "losses.py"
    losses.write_text("@objective\ndef mine(logits, lambda_, *, option=1): ...\n")
    text = f"plugins: [losses.py]\n{MINIMAL}  methods: [mine]\n"
    with pytest.raises(InputError, match="no values for lambda"):
        load(text)
    assert load(text + "  grids: {mine: {lambda: [-1]}}").probing.methods == ["mine"]
    (tmp_path / "clash.py").write_text("\n@objective\ndef focal(logits): ...\n")
    with pytest.raises(InputError, match=r'clash\.py, line 3: the name "focal" is taken'):
        load(f"plugins: [clash.py]\n{MINIMAL}")


PRESETS = {file.stem for file in CONFIGS.glob("*.yaml")} - {"datasets", "defaults", "own_images"}


@pytest.mark.parametrize("name", sorted(PRESETS))
def test_presets_are_valid(name):
    assert load_config(preset(name), [CONFIGS / f"{name}.yaml"]).name == preset(name)["name"]


@pytest.mark.parametrize("section", [Config, Analysis, Probing, Prompting, Dataset, Backbone])
def test_every_key_is_documented(section):
    pages = [CONFIGS / "README.md", *(CONFIGS.parent / "docs").glob("*.md")]
    words = set(re.findall(r"`(\w+)[`:]", "".join(page.read_text() for page in pages)))
    assert set(section.model_fields) <= words
