kernels = ['scatter', 'affine', 'contrast', 'entries', 'conditional']
headers = ['blocks', 'narrow', 'products']
