cpp = meson.get_compiler('cpp')

xsimd = dependency('xsimd', version: '>=14', required: false)
if not xsimd.found()
  headers = run_command(py, '-c', 'import pythran; print(pythran.get_include())', check: true)
  xsimd = declare_dependency(compile_args: ['-isystem', headers.stdout().strip()])
endif

# Instruction sets and their flags. Other processors have the one build, with their default SIMD.
builds = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  builds = {
    'baseline': ['-march=x86-64-v2'],
    'avx2': ['-march=x86-64-v3'],
    'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif
only = get_option('isa')
if only == 'native'
  only = 'baseline'
  foreach isa, macro : {'avx2': '__AVX2__', 'avx512': '__AVX512BW__'}
    if isa in builds and cpp.get_define(macro, args: '-march=native') != ''
      only = isa
    endif
  endforeach
endif
if only != 'all'
  builds = {only: builds[only]}
endif

cython = meson.get_compiler('cython').cmd_array() + ['-3', '--cplus', '--fast-fail']
directives = 'wraparound=False,cdivision=True,initializedcheck=False,auto_pickle=False,binding=False'
directives += ',boundscheck=' + get_option('boundscheck').to_string('True', 'False')
translate = cython + [
  '-X', directives, '-I', meson.project_source_root() / 'src', '--depfile',
  '--shared', 'untaught._kernels._cython', '@INPUT@', '-o', '@OUTPUT@',
]

# The register tile stays in registers only if it is inlined. No -ffast-math: linking with it
# flushes subnormal numbers for the whole process.
flags = ['-DCYTHON_INLINE=inline __attribute__((always_inline))', '-fno-math-errno']
flags += '-Wno-unused-function'  # Cython's own helpers
flags += '-Wno-uninitialized'  # GCC 12 warns falsely about its own AVX-512 intrinsics
flags += cpp.get_supported_arguments('-Wno-maybe-uninitialized')
flags += '-Wno-psabi'  # on ARM, notes on how GCC 9 passed pairs
module = {'dependencies': [xsimd, dependency('openmp')], 'limited_api': '3.11', 'install': true}

# Cython's memoryview support, compiled once for all the kernels.
runtime = custom_target(output: '_cython.cpp', command: cython + ['--generate-shared', '@OUTPUT@'])
py.extension_module('_cython', runtime, override_options: ['optimization=2'],
                    subdir: 'untaught/_kernels', kwargs: module)

# No -march here: this module runs before we know what the processor has.
machine = custom_target(input: 'machine.pyx', output: 'machine.cpp', depfile: 'machine.cpp.dep',
                        command: translate)
py.extension_module('machine', machine, subdir: 'untaught/_kernels', kwargs: module,
                    cpp_args: '-DBUILDS="@0@"'.format(' '.join(builds.keys())))

# Each family's meson.build lists its `kernels` (.pyx) and `headers` (.pxd or .pxi). A kernel is
# translated once and compiled into one library for each instruction set: in a shared library the
# widest copy of an inline function could win.
build_only = []
shared = ['simd.pxd', 'tile.pxd', 'rows.pxd', 'measure.pxd', 'random.pxd', 'powers.pxd', 'interrupt.pxd']
foreach file : ['meson.build', 'machine.pyx'] + shared
  build_only += '_kernels' / file
endforeach
families = [
  'common', 'kmeans', 'centers', 'soft', 'validation', 'decompose', 'neural', 'autoencoder', 'series',
]
foreach family : families
  subdir(family)
  build_only += '_kernels' / family / 'meson.build'
  foreach header : headers
    build_only += ['_kernels' / family / header + '.pxd', '_kernels' / family / header + '.pxi']
  endforeach
  foreach kernel : kernels
    build_only += '_kernels' / family / kernel + '.pyx'
    source = custom_target(input: family / kernel + '.pyx', output: kernel + '.cpp',
                           depfile: kernel + '.cpp.dep', command: translate)
    foreach isa, march : builds
      name = f'@kernel@_@isa@'
      py.extension_module(name, source, subdir: 'untaught/_kernels' / family, kwargs: module,
                          cpp_args: flags + march + [f'-DPyInit_@kernel@=PyInit_@name@'])
    endforeach
  endforeach
endforeach
