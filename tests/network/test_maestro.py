import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npulab
from npulab.network import read_network
from npulab.network.readers.maestro import Directive, parse_directives

TEXT = """\
Constant Width 12;  // of the input
Network small {
  Layer first {
    Type: CONV
    Stride { X: 2, Y: 1 }
    Dimensions { N: 2, K: 8, C: 3, R: 3, S: 3, Y: Width, X: Width }
    Dataflow { SpatialMap(1,1) K; TemporalMap(Sz(R),1) Y; Cluster(3,P); SpatialMap(1,1) C; }
  }
  Layer second{Type: DSCONV Dimensions{K 5, C 8, R 3, S 3, Y' 4, X' 4}}
  Layer third { Type: NGCONV Dimensions { G: 2, K: 3, C: 4, Y: 5, X: 5 } }
  Layer fourth { Type: GEMM Dimensions { M: 5, N: 6, K: 7 } Dataflow { SpatialMap(1,1) M; } }
  Layer fifth { Type: TRCONV Dimensions { K: 3, C: 4, R: 2, S: 2, Y: 5, X: 5 } Dataflow { } }
}
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "net.m").write_bytes(text.encode())
        return read_network(tmp_path / "net.m")

    return read_text


def test_every_type(read):
    layers = read(TEXT).layers
    assert [layer.macs for layer in layers] == [2 * 8 * 27 * 10 * 5, 8 * 9 * 16, 600, 210, 1200]
    assert layers[1].annotations["directives"] == layers[0].annotations["directives"]
    assert layers[0].annotations["directives"][1] == Directive("TemporalMap", "R", 1, "Y")


def test_letter_case_and_line_ends_do_not_matter(read):
    found = read("\ufeff" + TEXT.lower().replace("\n", "\r\n"))
    assert [layer.macs for layer in found.layers] == [layer.macs for layer in read(TEXT).layers]


def test_a_curly_apostrophe_is_an_apostrophe():
    text = "Dataflow { TemporalMap(1,1) Y\N{RIGHT SINGLE QUOTATION MARK}; }"
    assert parse_directives(text) == (Directive("TemporalMap", 1, 1, "Y'"),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Y: Width", "Y: Height", "line 6: 'Height' is neither a positive whole number nor a"),
        ("Y: Width", "Y: 2", "line 3, layer first: the kernel is larger than the input"),
        ("DSCONV", "DWCONV", "line 9: 'DWCONV' is not expected here. Did you mean 'DSCONV'"),
        ("K: 8,", "K: 8, K: 9,", "line 6: K is given as both 8 and 9"),
        ("M: 5", "C: 5", "line 11, layer fourth: a GEMM has no dimension C"),
        ("} }\n}", "} }", "the text ends too soon"),
        ("Cluster(3,P);", "", "line 3, layer first: one level spreads C and K"),
        ("Cluster(3,P);", "Cluster(1);" * 5, "line 3, layer first: the dataflow has 5 Clusters"),
    ],
)
def test_faults_are_named(read, old, new, message):
    with pytest.raises(npulab.InputError, match=f"net.m: .*{message}"):
        npulab.run(read(TEXT.replace(old, new)), chip="dataflow")


TOKENS = re.findall(r"\S+\s*", TEXT)


@given(at=st.integers(0, len(TOKENS) - 1), word=st.sampled_from([*TOKENS, "", "999999999999 "]))
def test_a_damaged_file_runs_or_is_refused(tmp_path_factory, at, word):
    path = tmp_path_factory.getbasetemp() / "fuzz.m"
    path.write_text("".join([*TOKENS[:at], word, *TOKENS[at + 1 :]]))
    try:
        summary = npulab.run(path, chip="dataflow").summary
    except npulab.InputError as error:
        assert error.mend
    else:
        assert not summary["fits"] or summary["cycles"] > 0


def test_every_shipped_model_and_dataflow_is_read(reference):
    data = reference / "mora/data"
    assert all(read_network(path).macs for path in data.glob("maestro/data/model/*.m"))
    assert all(parse_directives(path.read_text()) for path in data.glob("**/dataflow/*.m"))
