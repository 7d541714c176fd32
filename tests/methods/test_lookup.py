from pulcro.methods import _MODULES_BY_KEY, get_method


def test_each_listed_module_defines_its_method():
    for key, module_name in _MODULES_BY_KEY.items():
        assert get_method(key).__module__.startswith(f"pulcro.methods.{module_name}")
