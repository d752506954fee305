from ._cytometry import arcsinh as arcsinh
from ._cytometry import compensate as compensate
from ._quality import qc as qc
