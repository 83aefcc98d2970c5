kernels = ['arima', 'autoregression', 'blending', 'smoothing', 'statistics']
headers = ['indices', 'lanes', 'moments', 'stl']

# The parts of arima.pyx. They are included, not cimported, so that they need not be inlined.
headers += ['polynomials', 'series', 'filter', 'steps', 'gaps', 'likelihood', 'optimiser',
            'estimate', 'starts', 'differencing', 'search', 'state', 'prediction']

# The preparation that all forecasters share.
kernels += ['outliers', 'periods', 'powers', 'runs', 'seasons']
headers += ['averages']
headers += ['smoothing_fit']  # a part of smoothing.pyx
