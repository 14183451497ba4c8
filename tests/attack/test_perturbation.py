from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from robustgnn import _files
from robustgnn.attack import DICE, Perturbation
from tests.helpers import edges
from tests.victims import dense, small


def test_a_file_of_version_1_opens_whole():
    p = Perturbation.load(Path(__file__).parents[1] / "stored" / "perturbation-1.npz")
    data = Data(edge_index=edges("0-1, 1-2"), num_nodes=4, test_mask=torch.arange(4) > 1)
    assert torch.equal(dense(p.apply(data)), dense(Data(None, edges("1-2, 0-3"), num_nodes=4)))
    assert (p.attack, p.target, p.winner, p.scores, p.notes) == ("A", 0, "w", {"w": 0.5}, ["n"])


@pytest.mark.parametrize("version", [3, 4])
def test_files_with_attributes_features_and_fake_nodes_open_whole(version):
    p = Perturbation.load(Path(__file__).parents[1] / "stored" / f"perturbation-{version}.npz")
    attacked = p.apply(Data(torch.eye(4), edges("0-1, 1-2"), edge_attr=torch.ones(4, 1)))
    x, wanted = torch.eye(4), {(0, 3): 7, (1, 2): 1}
    if version == 4:
        x, wanted = torch.cat([x, x[:1]]), wanted | {(2, 4): 7}
        x[1, 3] = 1
    pairs = map(tuple, attacked.edge_index.sort(0).values.t().tolist())
    assert dict(zip(pairs, attacked.edge_attr.flatten().tolist(), strict=True)) == wanted
    assert torch.equal(attacked.x, x)


def test_round_trip_under_any_name(tmp_path):
    p = DICE()(small(), 6, targets=[2])[2]
    p.save(tmp_path / "flips")
    again = Perturbation.load(tmp_path / "flips")
    assert again == p and (again.target, again.split) == (2, p.split)
    assert Perturbation.between(small(), again.apply(small())) == p


def test_another_graph_or_split_is_an_error():
    data = small()
    p = DICE()(data, 6)
    for other in (small(seed=1), p.apply(data)):
        with pytest.raises(ValueError, match="another graph"):
            p.apply(other)
    data.test_mask = ~data.test_mask
    with pytest.raises(ValueError, match="another split"):
        p.apply(data)
    assert (dense(p.apply(data, check_split=False)) != dense(data)).sum() == 12
    with pytest.raises(ValueError, match="absent ones in 'added'"):
        replace(p, added=p.removed, removed=p.added).apply(small())


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    p, path = DICE()(small(), 6), tmp_path / "p.npz"
    p.save(path)

    def fail(file, **_):
        file.write(b"PK")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(OSError, match="disk full"):
        DICE()(small(), 2).save(path)
    assert Perturbation.load(path) == p and list(tmp_path.iterdir()) == [path]


def test_bad_files_are_named_and_never_unpickled(tmp_path):
    path = tmp_path / "p.npz"
    DICE()(small(), 6).save(path)
    whole = path.read_bytes()
    for write, cause in [
        (lambda: path.write_bytes(whole[:-30]), "cut short"),
        (lambda: np.savez(path, header=np.array([print], dtype=object)), "allow_pickle"),
        (lambda: np.savez(path, x=np.zeros(2)), "something else"),
        (lambda: _files.save_archive(path, "perturbation", 99, {}), "version 99"),
        (lambda: _files.save_archive(path, "perturbation", 1, {}), "added"),
    ]:
        write()
        with pytest.raises(ValueError, match=cause):
            Perturbation.load(path)
