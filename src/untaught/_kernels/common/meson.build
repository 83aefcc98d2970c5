kernels = ['layout']
headers = []
