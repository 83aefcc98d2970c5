kernels = ['layout']
headers = ['columns']
