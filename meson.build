project('untaught', 'c', 'cpp', 'cython', version: '0.2.0', meson_version: '>=1.4',
        default_options: ['cpp_std=c++17', 'optimization=3', 'debug=false'])

py = import('python').find_installation(pure: false)

subdir('src/untaught/_kernels')
install_subdir('src/untaught', install_dir: py.get_install_dir(), install_tag: 'python-runtime',
               exclude_files: build_only)
