import pickle

import pytest

from npulab import InputError
from npulab.network import BUILT_IN, Builder, Window, built_in, read_network

# The figures of the papers and of torchvision; ours add batch norm's running statistics.
PUBLISHED = {
    "lenet": (2_293_000, 431_080),
    "alexnet": (724_406_816, 60_965_224),
    "vgg16": (15_470_264_320, 138_357_544),
    "resnet18": (1_814_073_344, 11_689_512 + 2 * 4_800),
    "resnet50": (4_089_184_256, 25_557_032 + 2 * 26_560),
    "mobilenet_v2": (300_774_272, 3_504_872 + 2 * 17_056),
    "bert_base": (12 * 128 * 768 * (12 * 768 + 2 * 128), 85_054_464 + 12),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_built_in_network_has_its_published_size(name):
    network = read_network(name)
    assert (network.macs, network.weights) == PUBLISHED[name]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_network_survives_pickling(name):
    assert pickle.loads(pickle.dumps(built_in(name, seed=1))) == built_in(name)


def test_rounding_up_adds_a_window_only_if_it_starts_inside():
    window = Window((3, 2), (2, 2), (0, 1, 0, 1))
    assert window.output_size(6, 5) == (2, 3)
    assert window.output_size(6, 5, round_up=True) == (3, 3)


def test_a_section_ends_at_the_tensors_that_cross():
    net = Builder("n")
    a = net.conv(net.input("x", (1, 4, 5, 5)), 4, 1, name="a")
    net.elementwise("add", net.conv(a, 4, 1, name="b"), a, name="sum")
    first, second = net.build().section(0, 2), net.build().section(2, 3)
    assert [tensor.name for tensor in first.outputs] == ["a", "b"]
    assert {tensor.name for tensor in second.inputs} == {"a", "b"}


@pytest.mark.parametrize(
    ("source", "shapes", "message"),
    [
        ("resnet5", None, "Did you mean resnet50?"),
        ("lenet", {"dat": "1x1x28x28"}, "Did you mean 'data'?"),
        ("lenet", {"data": "1x1x0x28"}, "'1x1x0x28' is not a shape"),
        ("lenet", {"data": "28x28"}, "needs an input with 4 dimensions"),
        ("lenet", {"data": (1, 1, 6, 6)}, "layer 'conv2': an input of shape"),
        ("unet", {"data": "1x3x160000x160000"}, "more than the limit"),
    ],
)
def test_a_bad_request_names_its_mend(source, shapes, message):
    with pytest.raises(InputError) as raised:
        read_network(source, shapes=shapes)
    assert message in str(raised.value)
