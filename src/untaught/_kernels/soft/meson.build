kernels = ['cmeans', 'gaussians', 'latent', 'distinct']
headers = ['deviations', 'posterior', 'powers', 'scatter']
