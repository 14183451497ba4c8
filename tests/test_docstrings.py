"""Every public class of ``nn`` and ``transforms`` is documented as PyG's layers are."""

import doctest
import inspect

import pytest

from robustgnn import nn, transforms

CLASSES = {
    name: value
    for package in (nn, transforms)
    for name in package.__all__
    if inspect.isclass(value := getattr(package, name)) and not issubclass(value, tuple)
}
BASES = {"GraphLayer", "GraphStep", "GraphTransform", "RobustAggregation", "Step"}
"""These implement no paper."""


@pytest.mark.parametrize("name", CLASSES)
def test_a_docstring_is_whole_and_its_example_runs(name):
    value = CLASSES[name]
    wanted = ["Shapes:", "Example:"] + [".. math::", "<https://"] * (name not in BASES)
    wanted += ["Args:"] * bool(
        inspect.signature(value.__init__).parameters.keys() - {"self", "args", "kwargs"}
    )
    assert [part for part in wanted if part not in value.__doc__] == []
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), {}, name, None, 0)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried > 0 and not failed
