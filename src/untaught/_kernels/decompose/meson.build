kernels = ['scatter', 'affine', 'contrast', 'entries', 'conditional', 'projections']
headers = ['blocks', 'narrow', 'products']
