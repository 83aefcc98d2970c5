# Each target makes its own virtual environment, and reinstalls when the source has changed.
PYTHON ?= python3
SOURCE := pyproject.toml meson.build meson.options $(shell find src -type f ! -name '*.pyc')
NATIVE := -Csetup-args=-Disa=native

.PHONY: tour test test-oldest test-sklearn docs lint bench peers wheel sanitize clean

tour: .venv-tour/installed
	.venv-tour/bin/python examples/tour.py

test: .venv-test/installed
	.venv-test/bin/python -m pytest $(ARGS)

# The same tests, with the lowest supported versions of the dependencies.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -p no:cacheprovider $(ARGS)

# scikit-learn's own installed tests, with untaught.sklearn swapped in.
test-sklearn: .venv-test/installed
	.venv-test/bin/python -m bench.sklearn_suite $(ARGS)

docs: .venv-test/installed
	.venv-test/bin/pip install --quiet --group docs
	.venv-test/bin/sphinx-build -q -W --keep-going docs build/html
	@echo "The manual is at build/html/index.html"

lint: .venv-lint/bin/pip
	.venv-lint/bin/pip install --quiet --no-compile --group lint
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	PATH="$(CURDIR)/.venv-lint/bin:$$PATH" cython-lint $(shell find src -name '*.p[xy][dix]' ! -name '*.pyi')
	.venv-lint/bin/mypy

bench: .venv-bench/installed
	.venv-bench/bin/python -m bench $(ARGS)

peers: .venv-bench/installed
	.venv-bench/bin/pip install --group peers

# The sdist holds what is committed. The wheel is built from it, and gets its own OpenMP runtime.
wheel: .venv-wheel/bin/pip
	.venv-wheel/bin/pip install --quiet build auditwheel patchelf
	rm -rf dist
	.venv-wheel/bin/python -m build
	PATH="$(CURDIR)/.venv-wheel/bin:$$PATH" auditwheel repair --strip -w dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

# The tests under AddressSanitizer and UndefinedBehaviorSanitizer, with bounds checks (GCC, Linux).
# Those of memory are left out: they would measure the sanitizer's allocator, for minutes each.
sanitize: .venv-sanitize/installed
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
	.venv-sanitize/bin/python -m pytest --capture=sys -m 'not huge and not memory' $(ARGS)

clean:
	rm -rf .venv-* build dist tour-output .benchmarks

INSTALL_tour := ".[plot]" pandas pillow $(NATIVE)
INSTALL_sanitize := ".[test]" $(NATIVE) -Csetup-args=-Dboundscheck=true \
	-Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Db_lundef=false \
	-Csetup-args=-Doptimization=1

.PRECIOUS: .venv-%/bin/pip
.venv-%/bin/pip:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet "pip>=25.1"

# One abi3 wheel serves the tests and the benchmark, on this Python and on every later one.
build/wheel/built: $(SOURCE) | .venv-build/bin/pip
	@echo "Compiling the kernels, which takes a few minutes"
	rm -rf build/wheel
	.venv-build/bin/pip wheel --quiet --no-deps --wheel-dir build/wheel .
	touch $@

EXTRA_test := test
EXTRA_oldest := test
EXTRA_bench := bench
GROUP_oldest := --group oldest

.venv-test/installed .venv-oldest/installed .venv-bench/installed: \
.venv-%/installed: build/wheel/built | .venv-%/bin/pip
	.venv-$*/bin/pip install --quiet --no-deps --force-reinstall build/wheel/*.whl
	.venv-$*/bin/pip install --quiet --no-compile "$$(ls build/wheel/*.whl)[$(EXTRA_$*)]" $(GROUP_$*)
	touch $@

.venv-%/installed: $(SOURCE) | .venv-%/bin/pip
	@echo "Compiling the kernels, which takes a few minutes"
	.venv-$*/bin/pip install --quiet $(INSTALL_$*)
	touch $@
