kernels = ['layout', 'standardizing']
headers = ['columns', 'units']
