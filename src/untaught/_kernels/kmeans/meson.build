kernels = ['lloyd', 'parts', 'cuts', 'neighborhood', 'distances']
headers = [
  'table', 'screen', 'float_screen', 'box_screen', 'rounding', 'byte_screen', 'bound_screen',
  'sums', 'nearest', 'means', 'blocks', 'narrow', 'neighbors',
]
