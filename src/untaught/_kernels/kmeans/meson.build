kernels = ['lloyd', 'distances']
headers = ['table', 'screen', 'float_screen', 'byte_screen', 'sums', 'nearest']
