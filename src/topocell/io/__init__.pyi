from ._cytometry import read_cytometry as read_cytometry
from ._transcripts import read_transcripts as read_transcripts
