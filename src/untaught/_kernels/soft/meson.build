kernels = ['cmeans', 'gaussians', 'covariances', 'latent', 'items', 'distinct']
headers = ['deviations', 'moments', 'posterior', 'powers', 'scatter', 'wide']
