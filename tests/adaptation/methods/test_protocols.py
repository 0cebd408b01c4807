import pytest

from adaptation import InputError
from adaptation.methods.protocols import Protocol

NAMES = ["LP", "FT", "LP+FT", "LP+mixup", "FT+mixup", "(LP+mixup)+FT", "LP+(FT+mixup)"]


@pytest.mark.parametrize("name", [*NAMES, "(LP+vat)+(FT+randaug)", "WiSE(LP+(FT+cutout))"])
def test_notation_prints_as_it_parses_whatever_the_case_and_spaces(name):
    assert str(Protocol.parse(name.swapcase().replace("+", " + "))) == name


def test_each_stage_gets_its_own_augmentation():
    protocol = Protocol.parse("(LP+vat)+(FT+randaug)")
    stages = [(stage.method, stage.augmentation, stage.modifier) for stage in protocol.stages]
    assert stages == [("LP", None, "vat"), ("FT", "randaug", None)]
    assert (protocol.base, protocol.insertion) == ("LP+FT", "both")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("LP+FT+mixup", "not a protocol"),
        ("FT+LP", "not a protocol"),
        ("LP+LP", "not a protocol"),
        ("(LP)+FT", "not a protocol"),
        ("FT+vat", "probe only"),
        ("LP+mixpu", 'Did you mean "mixup"'),
        ("WiSE(FT)", "both stages"),
        ("", "not a protocol"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(InputError, match=cause):
        Protocol.parse(name)
