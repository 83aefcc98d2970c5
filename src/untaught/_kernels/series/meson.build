kernels = ['arima']
headers = []

# The parts of arima.pyx. They are included, not cimported, so that they need not be inlined.
foreach part : ['polynomials', 'series', 'filter', 'steps', 'gaps', 'likelihood', 'optimiser',
                'estimate', 'starts', 'moments', 'differencing', 'search', 'prediction',
                'autoregression', 'watch']
  build_only += '_kernels/series' / part + '.pxi'
endforeach
