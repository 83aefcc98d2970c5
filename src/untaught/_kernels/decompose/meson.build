kernels = ['scatter', 'affine', 'contrast']
headers = ['blocks', 'narrow', 'products']
