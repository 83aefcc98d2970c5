kernels = ['cmeans', 'expectation', 'gaussians', 'gaps', 'covariances', 'latent', 'items', 'distinct']
headers = ['conditional', 'densities', 'deviations', 'kinds', 'moments', 'posterior', 'scatter', 'wide']
