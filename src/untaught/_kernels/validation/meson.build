kernels = ['pairs', 'row_distances']
headers = ['metrics']
