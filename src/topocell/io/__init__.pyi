from ._cytometry import read_cytometry as read_cytometry
from ._cytometry import write_fcs as write_fcs
from ._results import write_results as write_results
from ._transcripts import read_transcripts as read_transcripts
