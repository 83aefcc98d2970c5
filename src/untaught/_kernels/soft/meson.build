kernels = ['cmeans', 'expectation', 'gaussians', 'covariances', 'latent', 'items', 'distinct']
headers = ['densities', 'deviations', 'kinds', 'moments', 'posterior', 'scatter', 'wide']
