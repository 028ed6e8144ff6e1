from .arrays.tns import write_tensor as write_tensor
from .audio import read_audio as read_audio
from .tables.reader import read_table as read_table
from .tensors import read_tensor as read_tensor
from .tensors.slices import read_slices as read_slices
from .text.documents import read_documents as read_documents
from .text.sequences import read_sequences as read_sequences
