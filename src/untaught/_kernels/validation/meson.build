kernels = ['pairs']
headers = []
