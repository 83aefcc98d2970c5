kernels = ['backpropagation', 'coding']
headers = ['layers', 'bfloat', 'codes', 'parts']
