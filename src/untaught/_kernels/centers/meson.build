kernels = ['sparse_nearest', 'sparse_sums']
headers = ['entries']
