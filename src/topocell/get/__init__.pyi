from ._cytometry import mapper_nodes as mapper_nodes
from ._cytometry import populations as populations
from ._landscapes import landscape_difference as landscape_difference
from ._landscapes import landscape_integral as landscape_integral
from ._landscapes import landscape_means as landscape_means
from ._landscapes import landscape_profile as landscape_profile
from ._landscapes import landscapes as landscapes
