"""The package's surface, and the API with profiling off."""

import asyncio
import inspect
import pickle

import pytest

import envprof


def test_with_profiling_off_the_api_imports_nothing_third_party(jobs):
    source = """
        import sys
        before = set(sys.modules)
        import envprof
        print(sorted(name for name in set(sys.modules) - before if name.startswith("envprof")))
        with envprof.region("a"):
            envprof.mark("b")
            envprof.region("c")(envprof.step)()
        envprof.Profiler, envprof.Action, envprof.schedule, envprof.profile, envprof.load
        roots = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(sorted(roots - sys.stdlib_module_names))
    """
    result = jobs.run(source, options=False)
    ours = ["bootstrap", "isolation", "isolation.imports", "isolation.patches", "originals", "version"]
    assert result.stdout == f"{['envprof', *(f'envprof.{name}' for name in ours)]}\n['envprof']\n"
    assert not list(result.folder.iterdir())


@pytest.mark.parametrize("first", ["import envprof.schedule", "import envprof; envprof.schedule"])
def test_schedule_is_the_function_whenever_its_module_is_imported(jobs, first):
    source = f"""
        {first}
        import envprof.options
        from envprof.schedule import Action
        from envprof import schedule
        assert Action is envprof.Action and schedule is envprof.schedule
        print(*(schedule(wait=1, warmup=1, active=2)(step).name for step in range(4)))
    """
    assert jobs.run(source, options=False).stdout == "NONE WARMUP RECORD RECORD_AND_SAVE\n"


def test_the_public_names():
    assert all(callable(getattr(envprof, name)) for name in envprof.__all__)
    assert set(dir(envprof)) == {*envprof.__all__, "__version__"}
    with pytest.raises(AttributeError, match="regoin"):
        envprof.regoin  # noqa: B018


@pytest.mark.parametrize("call", [envprof.region, envprof.mark])
def test_a_name_must_be_text(call):
    with pytest.raises(TypeError, match="a name as a str, not builtin_function"):
        call(print)


@envprof.region("top")
def at_top_level(x, *, y=1):
    """Adds."""
    return x + y


def test_a_decorated_function_keeps_its_face():
    assert at_top_level(1, y=2) == 3
    assert (at_top_level.__name__, at_top_level.__doc__) == ("at_top_level", "Adds.")
    assert str(inspect.signature(at_top_level)) == "(x, *, y=1)"
    assert pickle.loads(pickle.dumps(at_top_level)) is at_top_level


def test_static_and_class_methods_stay_so():
    class Holder:
        static = envprof.region("s")(staticmethod(lambda x: x))
        of_class = envprof.region("c")(classmethod(lambda cls: cls))

    assert (Holder().static(1), Holder().of_class()) == (1, Holder)


def test_a_decorated_generator_is_sent_thrown_into_and_closed():
    seen = []

    @envprof.region("g")
    def talk():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield "caught"
        finally:
            seen.append("closed")
        return "result"

    assert inspect.isgeneratorfunction(talk)
    generator = talk()
    assert [next(generator), generator.send("sent"), generator.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="result"):
        next(generator)
    generator = talk()
    next(generator)
    generator.close()
    assert seen == ["sent", "closed", "closed"]


def test_decorated_async_functions_keep_their_kind():
    seen = []

    @envprof.region("a")
    async def talk():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield "caught"
        finally:
            seen.append("closed")

    @envprof.region("c")
    async def main():
        generator = talk()
        items = [await anext(generator), await generator.asend("sent"), await generator.athrow(KeyError())]
        await generator.aclose()
        return items + [item async for item in talk()]

    assert inspect.isasyncgenfunction(talk)
    assert inspect.iscoroutinefunction(main)
    assert asyncio.run(main()) == [1, 2, "caught", 1, 2]
    assert seen == ["sent", "closed", None, "closed"]
