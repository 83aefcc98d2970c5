kernels = ['cmeans', 'gaussians', 'covariances', 'latent', 'items', 'distinct']
headers = ['deviations', 'moments', 'posterior', 'scatter', 'wide']
