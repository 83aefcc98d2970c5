kernels = ['backpropagation', 'coding']
headers = ['layers']
