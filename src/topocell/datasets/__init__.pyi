from ._point_clouds import point_cloud as point_cloud
