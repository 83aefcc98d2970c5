kernels = ['sparse_nearest', 'sparse_sums', 'codes', 'code_search']
headers = ['entries', 'panels', 'words']
