kernels = []
headers = []
