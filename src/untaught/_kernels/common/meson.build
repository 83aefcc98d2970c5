kernels = ['shards', 'layout', 'standardizing']
headers = ['columns', 'units']
