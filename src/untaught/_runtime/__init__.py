"""How work runs: threads, working memory and BLAS."""
