kernels = ['scatter', 'affine', 'contrast']
headers = ['blocks', 'products']
