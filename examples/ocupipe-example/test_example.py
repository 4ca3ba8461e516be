import pytest
from ocupipe_example import ocupipe_plugins

from ocupipe.testing import check_plugin


@pytest.mark.parametrize("plugin", ocupipe_plugins())
def test_it_conforms(plugin):
    check_plugin(plugin())
