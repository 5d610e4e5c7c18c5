import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from detmap import InputError, metrics
from detmap.cli import metrics as command
from detmap.metrics import features
from detmap.run import Run


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    parser = argparse.ArgumentParser()
    command.add_metrics(parser)
    parser.set_defaults(writes_stdout=False)  # as `main` does

    def run(line):
        args = parser.parse_args([*line.split(), "--json"])
        with Run(is_command=True):
            assert args.run(args) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,0.9\n0,0.5\n1,0.5\n0,0.1\n", ""),
        ("\ufeffid;Score;Label\r\n7;.9;1\r\n8;.5;0\r\n9;.5;1\r\n3;.1;0\r\n\r\n", ""),
        (",y_true,p\n0,True,0.9\n1,False,0.5\n2,True,0.5\n3,False,0.1\n", ""),
        ('label,score\nill,.9\n"well, so far",.5\nill,.5\n"well, so far",.1', "--positive ill"),
        ("label,score\n1,9\n0,5\n1,5\n0,-1\n", "--threshold 5"),
        ("Run 7;\n;\nlabel;score;\n1;0,9;\n0;0,5;\n1;0,500;\n0;1,0E-1;\n;;\n", ""),
        ("sep=;\n1;0,9\n0;0,5\n1;0,5\n0;0,1\n", ""),
        ("# Exported\nlabel,score\n\xe9,.9\nz,.5\ne\u0301,.5\nz,.1", "--positive \xe9"),
    ],
)
def test_tables_as_people_save_them_give_one_result(run, text, options):
    Path("a.csv").write_bytes(text.encode())
    document = run(f"classification a.csv {options}")
    assert (document["roc_auc"], document["matrix"]) == (0.875, [[1, 1], [0, 2]])


@pytest.mark.heavy
def test_score_columns_name_their_classes_and_are_plotted(run):
    scores = np.random.default_rng(0).random((30, 3))
    labels, names = np.arange(30) % 3, np.array(["owl", "cat", "emu"])
    frame = pd.DataFrame(scores, columns=[f"p_{name}" for name in names])
    frame.assign(label=names[labels]).to_csv("a.csv")
    np.savez("a.npz", truth=labels, outputs=scores)
    for sources in ("a.csv --plots out --plot-format svg", "a.npz", "a.npz:truth a.npz:outputs"):
        assert run(f"classification {sources}")["roc_auc"] == metrics.roc_auc(labels, scores)
    assert len(list(Path("out").glob("*.svg"))) == 3


def test_the_other_commands_give_the_librarys_figures(run):
    a, b = np.random.default_rng(0).dirichlet(np.ones(12), (2, 10))
    np.save("a.npy", a)
    np.savetxt("b.txt", b)
    np.savez("lm.npz", logits=a, targets=np.arange(10))
    assert run("fid a.npy b.txt")["warnings"][0]["code"] == "fid-few-samples"
    expected = {
        "kid a.npy b.txt": ("kid", metrics.kid(a, b).mean),
        "mmd a.npy b.txt": ("mmd", metrics.mmd(a, b)),
        "inception-score a.npy b.txt --splits 2": ("mode_score", metrics.mode_score(a, b)),
        "psnr a.npy b.txt --data-range 1": ("psnr", metrics.psnr(a, b, data_range=1)),
        "ssim a.npy b.txt --data-range 1": ("ssim", metrics.ssim(a, b, data_range=1)),
        "perplexity a.npy": ("perplexity", metrics.perplexity(a).tolist()),
        "perplexity lm.npz": ("perplexity", metrics.model_perplexity(a, np.arange(10))),
    }
    for line, (key, figure) in expected.items():
        assert run(line)[key] == pytest.approx(figure)


def test_columns_of_features_pair_by_name(run):
    Path("a.csv").write_text("u,v\n1,10\n2,30\n4,20\n")
    Path("b.csv").write_text("v,u\n10,1\n30,2\n20,4\n")
    assert run("fid a.csv b.csv")["fid"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n/a,7\n1,2\n3,5", "'n/a'"),
        ("ca. 1,0.5\n1,2\n3,5", "'ca. 1'"),
        ("1,\n1,2\n3,5", "line 1"),
        ("1,200;7\n1;2\n3;5", "'1,200'"),
    ],
)
def test_a_bad_first_row_is_no_header_and_no_title(run, text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        run("fid a.csv a.csv")


def test_bad_files_name_their_cause(run):
    Path("ragged.csv").write_text("label,score\n1,0.5\n0\n")
    np.save("pickled.npy", np.array([{}]))
    np.save("floats.npy", np.eye(8))
    for line, cause in {
        "classification ragged.csv": "line 3.*found 1 fields where the header has 2",
        "perplexity pickled.npy": "pickled objects",
        "perplexity absent.npy": "cannot read absent.npy",
        "psnr floats.npy floats.npy": "floats.npy.*--data-range",
    }.items():
        with pytest.raises(InputError, match=cause):
            run(line)


def test_features_saved_in_version_1_still_open(run, sample):
    shutil.copy(sample.parent / "features-v1.npz", "saved.npz")
    saved = dict(np.load("saved.npz"))
    np.save("shifted.npy", saved["features"] + 2)
    document = run("fid saved.npz shifted.npy")
    assert (document["fid"], document["network"]) == (pytest.approx(3 * 2**2), "mean-colour")
    expected = metrics.inception_score(saved["probabilities"]).mean
    assert run("inception-score saved.npz")["inception_score"] == expected

    np.savez("later.npz", **saved | {"format_version": 2})
    with pytest.raises(InputError, match=r"later\.npz: has format version 2"):
        run("kid saved.npz later.npz")


def test_features_are_saved_as_in_the_sample(run, sample, monkeypatch):
    def network(images):
        colours = np.array([np.mean(image, axis=(0, 1)) for image in images])
        return colours, colours / colours.sum(axis=1, keepdims=True)

    monkeypatch.setattr(features, "_timm_network", lambda name, device: (name, network))
    shutil.copytree(sample / "images", "images")
    run("features images -o saved.npz --model mean-colour")
    written, pinned = (
        dict(np.load(path)) for path in ("saved.npz", sample.parent / "features-v1.npz")
    )
    assert written.keys() == pinned.keys()
    for name in ("format_version", "network", "files"):
        assert np.array_equal(written[name], pinned[name])
    for name in ("features", "probabilities"):
        np.testing.assert_allclose(written[name], pinned[name], rtol=0.01)  # JPEG decoders differ


def test_statistics_of_an_unnamed_network_are_not_compared_in_silence(cli, tmp_path):
    features = np.random.default_rng(0).normal(size=(50, 3))
    np.savez(tmp_path / "ours.npz", features=features, network="resnet50")
    np.savez(tmp_path / "theirs.npz", mu=np.zeros(3), sigma=np.eye(3))
    run = cli("metrics", "fid", tmp_path / "ours.npz", tmp_path / "theirs.npz", "--json")
    assert [each["code"] for each in run.json["warnings"]] == ["unknown-network"]
    assert not cli("metrics", "fid", tmp_path / "ours.npz", tmp_path / "ours.npz").err
